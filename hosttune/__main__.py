import os

from hosttune.cli.lifetime import let_the_boot_go_on
from hosttune.cli.main import cli


def main() -> None:
    try:
        cli(prog_name="hosttune")
    except SystemExit as end:
        if os.environ.get("HOSTTUNE_HOLDS_BOOT"):
            let_the_boot_go_on(end.code)
        raise


if __name__ == "__main__":
    main()
