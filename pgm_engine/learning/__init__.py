"""One EM loop for every kind of model, its starts and priors, and the search for a structure."""
