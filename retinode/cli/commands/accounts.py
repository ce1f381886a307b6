import sys
from typing import TYPE_CHECKING, Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

if TYPE_CHECKING:
    from retinode.store.console_tables import Access

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Manage who may log in to the console.")
app.add_typer(group, name="accounts")

Name = Annotated[str, typer.Argument(help="The account's name.")]
Role = Annotated[str, typer.Option(help="viewer, reviewer or admin.")]


@group.command()
def add(name: Name, role: Role = "viewer", config: ConfigFile = None) -> None:
    """Add an account. The password is asked for, or read from standard input."""
    from retinode.service import accounts
    from retinode.service.desk import Desk

    access = _access(role)
    with Desk.at_terminal(config, create=config is not None) as desk:
        accounts.add(desk.store, desk.actor, name, access, _password())
    typer.echo(f"Added {accounts.canonical(name)} as {access}. The console is at {desk.settings.console.url}")


@group.command()
def password(name: Name, config: ConfigFile = None) -> None:
    """Set an account's password. That ends its sessions, and a lock-out."""
    from retinode.service import accounts
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        accounts.set_password(desk.store, desk.actor, name, _password())
    typer.echo("The password is set.")


@group.command()
def change(name: Name, role: Role, config: ConfigFile = None) -> None:
    """Give an account another role."""
    from retinode.service import accounts
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        accounts.set_role(desk.store, desk.actor, name, _access(role))
    typer.echo("The role is set.")


@group.command()
def remove(name: Name, config: ConfigFile = None) -> None:
    """Remove an account, and end its sessions."""
    from retinode.service import accounts
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        accounts.remove(desk.store, desk.actor, name)
    typer.echo("The account is removed.")


@group.command("list")
def list_all(config: ConfigFile = None) -> None:
    """List the accounts."""
    from retinode.service.accounts import list_accounts
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        lines = [f"{each.role:<10}{each.name}" for each in list_accounts(desk.store)]
    typer.echo("\n".join(lines) or "No accounts.")


def _access(role: str) -> "Access":
    from retinode.store.console_tables import Access

    if role.lower() not in list(Access):
        raise RetinodeError(f"A role is one of: {', '.join(Access)}.")
    return Access(role.lower())


def _password() -> str:
    """Never an argument, which other users and the shell's history would see."""
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    return sys.stdin.readline().rstrip("\r\n")
