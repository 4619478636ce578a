"""The methods of single papers."""
