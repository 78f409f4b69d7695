import h5py


def write_h5(path, *, row_chunks=False, **arrays):
    """`row_chunks` stores each row in a chunk of its own, as TRIDENT does."""
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            chunking = {"chunks": (1, *array.shape[1:]), "maxshape": (None, *array.shape[1:])} if row_chunks else {}
            file.create_dataset(name, data=array, **chunking)
