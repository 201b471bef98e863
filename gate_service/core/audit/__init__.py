"""The audit log as a file: its format, its proof, and what can be learnt from it. Nothing here does I/O."""
