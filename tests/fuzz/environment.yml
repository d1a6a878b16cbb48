# The compiler for fuzzing. `./run fuzz` creates this environment in .env/fuzz.
name: weighpoint-fuzz
channels:
  - conda-forge
dependencies:
  - clang=23
  - compiler-rt=23
