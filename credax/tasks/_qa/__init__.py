"""The `qa` task: its questions, its retrieval and its answer scoring."""
