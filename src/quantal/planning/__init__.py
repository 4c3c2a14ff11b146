"""Before the data: how precise a design is, how often its tests reject, and better games."""
