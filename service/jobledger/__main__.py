"""The `jobledger` program. `exec` skips the other commands, whose import would delay its own."""

import gc
import sys

_YOUNG_OBJECTS = 50_000


def main() -> None:
    # Imports and batches make thousands of objects. At the default of 700, collections slow both.
    gc.set_threshold(_YOUNG_OBJECTS)
    if sys.argv[1:2] == ["exec"]:
        from jobledger.cli.wrapper import main as wrapper

        wrapper.main(sys.argv[2:])
    from jobledger.cli import main as commands

    commands.main()


if __name__ == "__main__":
    main()
