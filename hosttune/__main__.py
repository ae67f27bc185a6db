import gc
import sys
from importlib import import_module


def main() -> None:
    # Imports make many objects and no garbage, so the collector is made to wait until they are in.
    gc.disable()
    try:
        if sys.argv[1:] == ["apply"]:
            from hosttune.cli.lifetime import exit_at_once, exit_code_of

            exit_at_once(exit_code_of(lambda: import_module("hosttune.cli.bare_apply").command()))
        from hosttune.cli.main import cli

        cli(prog_name="hosttune")
    finally:
        gc.freeze()  # or the interpreter walks them all once more as it exits


if __name__ == "__main__":
    main()
