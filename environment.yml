# The C toolchain and libraries. `./run` creates this environment in .env/c.
name: weighpoint
channels:
  - conda-forge
dependencies:
  - buildifier=8
  - gcc=14
  - gxx=14
  - clang-tools=22
  - patchelf
  - libgrpc=1.80.0 # 1.78 can crash when a server stops just as a connection is made
  - openssl=3
  - protobuf-c=1.5.2
  - rocksdb=11.8.1
  - cmocka=2.0.1
  - onednn=3.13
  - yaml=0.2.5
  - jansson=2.15
  - xxhash=0.8
  - libmicrohttpd=1.0
  - grpcurl
  - pkg-config
