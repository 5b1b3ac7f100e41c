"""The route for rows that are not Gaussian, over a latent block that is."""
