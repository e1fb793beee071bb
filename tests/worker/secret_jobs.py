"""Jobs with secret parameters. A secret's length as the result shows that the value arrived."""

from pydantic import SecretStr

from jobledger import Context, Retry, job


@job(adhoc=True)
def connect(password: SecretStr, note: str = "") -> int:
    return len(password.get_secret_value())


@job
def plain() -> str:
    return "done"


@job(max_retries=1, retry_max_delay=0)
def fans_out(ctx: Context, password: SecretStr) -> list[str]:
    """Its second attempt submits the same children in another order, and one more."""
    value = password.get_secret_value()
    resumed = ctx.checkpoint == {"token": value}
    ctx.save({"token": value})
    endings = ("22", "333", "1") if resumed else ("1", "22")
    ids = [ctx.submit(connect, SecretStr(value + it)).id for it in endings]
    if not resumed:
        raise Retry(delay=0)
    return ids


@job(max_retries=1, retry_max_delay=0)
def never_gets_on(ctx: Context, password: SecretStr) -> None:
    ctx.save(password.get_secret_value())
    raise Retry(delay=0)
