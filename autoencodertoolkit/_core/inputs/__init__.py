"""What users pass: checks, conversion to arrays, and Julia's spellings."""
