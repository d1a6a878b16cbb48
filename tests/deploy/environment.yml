# What the tests check the chart, the image and the metrics with. `./run test` creates it in .env/deploy.
name: weighpoint-deploy
channels:
  - conda-forge
dependencies:
  - kubernetes-server=1.34
  - etcd=3
  - kubernetes-helm=4
  - prometheus=2
  - buildah=1
  - netavark=1 # buildah does not start without it
  - skopeo=1
