"""Generated faults whose trigger is a random conjunction of facts about a call that a model or user makes."""
