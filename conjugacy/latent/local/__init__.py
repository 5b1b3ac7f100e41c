"""Further moves of the latent walkers, for a remainder with a scale for each element.

A variable of the remainder is *local* if each multiplier, and each term of the density that the
block does not enter, depends on at most one of its elements. One evaluation of the model then
serves a proposal for every element, and each is accepted or refused on its own, with the
coefficients that it scales integrated out. The few *global* coordinates move with u held.
"""
