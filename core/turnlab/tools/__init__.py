"""What the verbs that inspect a study, a store or a machine do. `cli/` parses their keys and prints."""
