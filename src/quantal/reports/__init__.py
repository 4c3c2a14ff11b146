"""Results as they go into a paper: tables, and the audit as a page."""
