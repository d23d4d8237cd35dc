name: Release

# The repository variables REGISTRY (a host) and REGISTRY_USER, and the secret REGISTRY_PASSWORD, say where to push.
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # Docker Hub allows only OWNER/NAME. A chart is pushed under its own name, so the image needs another.
  OWNER: ${{ vars.REGISTRY }}/${{ github.repository_owner }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, os: linux, arch: amd64}
          - {runner: ubuntu-24.04-arm, os: linux, arch: arm64}
          - {runner: macos-latest, os: darwin, arch: arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.os }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          for chart in charts/*/Chart.yaml; do grep -qx "appVersion: ${GITHUB_REF_NAME#v}" "$chart"; done
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build and push the image, and take its binary
        if: matrix.os == 'linux'
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${{ vars.REGISTRY }}" --username "${{ vars.REGISTRY_USER }}" --password-stdin <<<"$PASSWORD"
          IMAGE=${OWNER,,}/whenready-operator:${GITHUB_REF_NAME#v}-${{ matrix.arch }} scripts/image.sh
          cp target/image/root/whenready .
      - name: Build the binary
        if: matrix.os != 'linux'
        run: |
          cargo build --release --locked --bin whenready
          cp target/release/whenready .
      - run: |
          ln -s whenready kubectl-whenready
          tar -czf "whenready-$PLATFORM.tar.gz" whenready kubectl-whenready LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.PLATFORM }}
          path: whenready-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Join the images
        run: |
          tag=${OWNER,,}/whenready-operator:${GITHUB_REF_NAME#v}
          docker login "${{ vars.REGISTRY }}" --username "${{ vars.REGISTRY_USER }}" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Push the charts, pointed at that image
        run: |
          sed -i "/No image is published/d; s|repository: whenready|repository: ${OWNER,,}/whenready-operator|" charts/whenready/values.yaml
          sed -i "s|image: \"\"|image: ${OWNER,,}/whenready-operator:${GITHUB_REF_NAME#v}|" charts/whenready-resources/values.yaml
          helm package charts/* --destination dist
          for chart in dist/*.tgz; do helm push "$chart" "oci://${OWNER,,}"; done
      - name: Make the release
        run: |
          cat crds/*.yaml >dist/crds.yaml
          (cd dist && sha256sum -- * >../SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/* SHA256SUMS
