"""A student's inner loops, as Python that is compiled when first needed, and the code that feeds them."""
