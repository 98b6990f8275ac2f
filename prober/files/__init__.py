"""Opening, decoding, reading and writing the files that users name. `formats.DataFile` is the way in."""
