"""The two forms of a Talos configuration.

Talos 1.14 has documents for most fields of the main document, and refuses a document beside the
field that it replaces. The stack reasons in the *older form*, in which a 1.14 document holds only
what no older field can. `render/newer_form.py` writes the documents again where they are wanted.
"""
