"""What happened on this host: the changes in the journal, and the configs that were applied."""
