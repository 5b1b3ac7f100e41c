"""Read models whose rows are not Gaussian, over predictors that are affine in a Gaussian block."""
