# Publishes the CPU and CUDA images and the chart to the repository owner's GitHub registry.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

jobs:
  images:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include:
          - {variant: cpu, torch_index: "https://download.pytorch.org/whl/cpu"}
          - {variant: cuda, torch_index: ""}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the chart's version
        run: test "v$(yq .appVersion helm/cereals/Chart.yaml)" = "$GITHUB_REF_NAME"
      - name: Make room for CUDA
        if: matrix.variant == 'cuda'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache
      - name: Build, try and push
        env:
          TOKEN: ${{ github.token }}
          TORCH_INDEX: ${{ matrix.torch_index }}
          VARIANT: ${{ matrix.variant }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$VARIANT"
          docker build --target offline --build-arg TORCH_INDEX --tag "$image" .
          docker run --rm --network none --shm-size 1g "$image" demo --rounds 1
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$image"

  chart:
    needs: images
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Package and push
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm package helm/cereals
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push cereals-*.tgz "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
