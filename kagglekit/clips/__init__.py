"""Label clips cut from recordings: all that the ship-noise and infrasound recipes share.

A recipe describes itself with a `Kind`. A recording is a file, which holds one trace or several.
A trace is unbroken, or in pieces between its gaps. A piece is cut into clips of one length.
"""
