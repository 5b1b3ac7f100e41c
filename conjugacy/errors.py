"""The errors that every layer may raise."""


class ConjugacyError(Exception):
    """Base of every error that this package raises on purpose."""


class NotConjugateError(ConjugacyError):
    """No closed form could be proved. The message names what stands in the way."""


class InvalidInputError(ConjugacyError, ValueError):
    """Data, parameters or arguments that have no meaning, such as a value outside its support."""


class ImproperError(InvalidInputError):
    """A prior or posterior whose mass is not finite."""


class BoundaryError(InvalidInputError):
    """The best estimate lies on the edge of the parameter space, where no member exists."""


class InfeasibleError(InvalidInputError):
    """No distribution on the support has the requested expectations."""


class NoMaximizerError(InvalidInputError):
    """The expectations can be met, but no distribution attains the highest entropy."""


class ConvergenceError(ConjugacyError, RuntimeError):
    """An iteration stopped short of its answer."""


class UnreliableError(ConjugacyError):
    """The built-in sampler cannot vouch for its draws.

    `doubt` names a trouble that PyMC's samplers would have too, if one was found.
    """

    def __init__(self, reason: str, doubt: str = "") -> None:
        super().__init__(reason)
        self.doubt = doubt


class TooLargeError(ConjugacyError, MemoryError):
    """A request that would not fit in memory. The message gives the size needed."""
