"""What users call: `posterior`, `sample`, `explain` and `marginalize`."""
