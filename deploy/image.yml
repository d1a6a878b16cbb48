# What the image holds beside Weighpoint. `./run package` creates it in .env/image.
name: weighpoint-image
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pip
  - ca-certificates
  - bash
  - coreutils
  - tar # for `kubectl cp`
