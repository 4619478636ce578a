"""What all packages share. Each imports these modules by name, and no user does."""
