"""How well `credax attribute` agrees with people's labels, beside cheap baselines."""
