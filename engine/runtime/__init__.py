"""What every layer needs: compiling kernels, arrays, threads, signals and atomic writes."""
