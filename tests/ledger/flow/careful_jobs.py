"""Jobs with previews and approval."""

from pydantic import SecretStr

from jobledger import Context, job


@job(preview=True, approval=True, exclusive=True)
def fix(ctx: Context, n: int = 0, password: SecretStr | None = None) -> str:
    return "would fix" if ctx.preview else "fixed"


@job(approval=True)
def drop(n: int = 0) -> None:
    pass


@job(preview=True, exclusive=True)
def tidy(ctx: Context, n: int = 0) -> bool:
    return ctx.preview


@job
def plain(n: int = 0) -> None:
    pass
