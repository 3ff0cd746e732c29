"""`slant course`: the handouts and the instructor's notebooks."""

import argparse

from slant.course.handouts import write_course


def course(options: argparse.Namespace) -> None:
    print(*write_course(options.out, options.install), sep="\n")
