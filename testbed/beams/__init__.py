"""RIS codebooks, and learned selectors that choose a beam from one."""
