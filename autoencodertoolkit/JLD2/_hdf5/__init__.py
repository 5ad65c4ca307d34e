"""The part of HDF5 that JLD2 uses, as bytes.

h5py cannot do this part. Its C library refuses JLD2's compressed arrays and empty strings, can neither read nor
write the lists of references that spell a Julia type, and trusts lengths that no checksum covers. Here each read is
checked against the size of the file, and there is no code that could open another file or a plugin.
Sections, such as IV.A.2, are those of the HDF5 File Format Specification, version 3.
"""

from enum import IntEnum

HEADER_SIZE = 512
"""JLD2's own header comes first, and addresses count from its end."""
SUPERBLOCK = b"\x89HDF\r\n\x1a\n"
UNDEFINED = 2**64 - 1


class Message(IntEnum):
    """The kinds of message in an object's header (IV.A.2)."""

    NIL = 0
    DATASPACE = 1
    LINK_INFO = 2
    DATATYPE = 3
    FILL_VALUE = 5
    LINK = 6
    EXTERNAL_FILES = 7
    LAYOUT = 8
    GROUP_INFO = 10
    FILTERS = 11
    ATTRIBUTE = 12
    CONTINUATION = 16
    SYMBOL_TABLE = 17
