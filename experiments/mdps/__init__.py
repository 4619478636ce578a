"""The three small MDPs of the counterfactual Shapley paper, at their full size."""
