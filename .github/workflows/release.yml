# For a tag such as v0.1.0: checks the commit, builds the release files, and attaches them to a draft release.
# Publishing that draft, and the packages to PyPI and npm, is a person's step. See CONTRIBUTING.md.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

# Debian 12, so that the binary asks for no newer C library than that has. The browser's sandbox needs namespaces.
jobs:
  check:
    runs-on: ubuntu-24.04
    container: &debian
      image: rust:1.95-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - &node
        uses: actions/setup-node@v5
        with:
          node-version: 20
      - run: git config --global --add safe.directory "$PWD"
      - run: test "v$(cargo pkgid --package countersign | sed 's/.*[@#]//')" = "$GITHUB_REF_NAME"
      - run: .ci/run
      - run: rustup target add aarch64-apple-darwin && scripts/check-macos

  arm64:
    runs-on: ubuntu-24.04-arm
    container: *debian
    steps:
      - uses: actions/checkout@v5
      - *node
      - run: scripts/build-release && scripts/check-release target/dist
      - uses: actions/upload-artifact@v5
        with:
          name: arm64
          path: target/dist

  x64:
    needs: arm64
    runs-on: ubuntu-24.04
    container: *debian
    steps:
      - uses: actions/checkout@v5
      - *node
      # First, so that the one npm package carries both binaries.
      - uses: actions/download-artifact@v5
        with:
          name: arm64
          path: target/dist
      - run: scripts/build-release && scripts/check-release target/dist
      - uses: actions/upload-artifact@v5
        with:
          name: release
          path: target/dist

  draft:
    needs: [check, x64]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --repo "$GITHUB_REPOSITORY" --notes "" ./*
        env:
          GH_TOKEN: ${{ github.token }}
