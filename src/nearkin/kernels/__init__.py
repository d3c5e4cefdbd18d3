"""Numba kernels: free functions over contiguous arrays. Floats are float32 and rows are int32.

Hot loops index by `np.uint64`, which spares Numba its test for a negative index.
"""
