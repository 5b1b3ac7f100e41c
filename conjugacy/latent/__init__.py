"""Exact draws for models whose rows are not Gaussian, over a latent block x that is.

Each row's log likelihood is a function of a few predictors η, which are affine in x given the
remainder θ. A Gaussian *site* bᵀη - ηᵀWη/2 stands in for each row, which gives x a Gaussian
surrogate with mean m(θ) and precision L(θ)L(θ)ᵀ. The sampler works in θ and in
u = L(θ)ᵀ(x - m(θ)), which is nearly a standard Normal whatever θ is. The sites only choose these
coordinates. Every move is accepted by the model's own density, so nothing is approximated.
"""
