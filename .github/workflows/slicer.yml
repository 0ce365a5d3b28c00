name: Desktop Slicer, Windows and macOS

on: [push, pull_request]

permissions:
  contents: read

jobs:
  package-tests:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      OPENBLAS_NUM_THREADS: "1"
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: python -m pip install --upgrade "pip>=25.1"
      - run: python -m pip install --editable ".[cluster,dicom]" --group test
      # Tests that need real scans, PyTorch or a browser skip.
      - run: python -m pytest --ignore Testing/slicer_ui

  # Each self-test segments, corrects and refits a scan, and exports it to a directory with an accented name.
  self-tests:
    strategy:
      fail-fast: false
      matrix:
        version: ["5.10", "5.12"]
        system: [linux, macosx, win]
        include:
          - { system: linux, runner: ubuntu-24.04 }
          - { system: macosx, runner: macos-latest }
          - { system: win, runner: windows-latest }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6

      - name: Download Slicer
        run: >
          curl --fail --location --retry 3 --output "$RUNNER_TEMP/installer"
          "https://download.slicer.org/download?version=${{ matrix.version }}&os=${{ matrix.system }}&stability=release"

      - name: Install on Linux
        if: matrix.system == 'linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y libglu1-mesa libpulse-mainloop-glib0 libnss3 libasound2t64 qt5dxcb-plugin libxcb-util1 xvfb
          mkdir "$RUNNER_TEMP/Slicer"
          tar -xzf "$RUNNER_TEMP/installer" -C "$RUNNER_TEMP/Slicer" --strip-components 1
          echo "SLICER=$RUNNER_TEMP/Slicer/Slicer" >> "$GITHUB_ENV"
          echo "DISPLAY_WRAPPER=xvfb-run --auto-servernum" >> "$GITHUB_ENV"
          echo "LANG=C.UTF-8" >> "$GITHUB_ENV"

      - name: Install on macOS
        if: matrix.system == 'macosx'
        run: |
          mv "$RUNNER_TEMP/installer" "$RUNNER_TEMP/Slicer.dmg"
          hdiutil attach "$RUNNER_TEMP/Slicer.dmg" -nobrowse -mountpoint "$RUNNER_TEMP/image" <<< Y
          cp -R "$RUNNER_TEMP/image/Slicer.app" "$RUNNER_TEMP"
          echo "SLICER=$RUNNER_TEMP/Slicer.app/Contents/MacOS/Slicer" >> "$GITHUB_ENV"

      - name: Install on Windows
        if: matrix.system == 'win'
        shell: pwsh
        run: |
          Move-Item "$env:RUNNER_TEMP\installer" "$env:RUNNER_TEMP\installer.exe"
          Start-Process "$env:RUNNER_TEMP\installer.exe" -ArgumentList "/S", "/D=$env:RUNNER_TEMP\Slicer" -Wait
          Add-Content $env:GITHUB_ENV "SLICER=$env:RUNNER_TEMP\Slicer\Slicer.exe"

      # Slicer needs OpenGL 3.2, which the Windows runners lack.
      - name: Install Mesa on Windows
        if: matrix.system == 'win'
        uses: pyvista/setup-headless-display-action@v3

      - name: Run the self-tests
        run: >
          $DISPLAY_WRAPPER "$SLICER" --no-splash --testing
          --additional-module-paths "$GITHUB_WORKSPACE/MedialMyocardium" "$GITHUB_WORKSPACE/WholeHeartSeg"
          --python-script "$GITHUB_WORKSPACE/.github/self_tests.py"
