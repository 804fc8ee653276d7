"""The work of the verbs that look at a study, a store or a machine, and train nothing."""
