"""The verb `bundle`."""

import zipfile

from turnlab.cli.arguments import parse
from turnlab.errors import listed
from turnlab.study.request import STUDY_OPTIONS
from turnlab.study.study import Study
from turnlab.tools.bundle import BUNDLE_OPTIONS, write_bundle


def main(words: list[str]) -> int:
    archive = write_bundle(Study(parse(words, *STUDY_OPTIONS, *BUNDLE_OPTIONS)))
    with zipfile.ZipFile(archive) as packed:
        parts = [name.split("/", 2) for name in packed.namelist()]
    print(f"Your files in it: {listed([each[2] for each in parts if each[1] == 'study'], 40)}")
    print(f"Bundle: {archive} ({archive.stat().st_size / 1e6:.1f} MB). Its README.md says how to use it.")
    return 0
