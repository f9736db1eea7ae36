"""IQ recordings in SigMF: written by experiments, and replayed whichever tool made them."""
