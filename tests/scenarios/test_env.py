"""`env` in ralph.yaml."""

URL = "postgresql://app:throw-away-password@db/app"


def test_setup_the_agent_and_the_gates_get_it_and_it_is_no_secret(shop):
    is_set = f'test "$DATABASE_URL $WORKERS $WHOSE" = "{URL} 2 mine"'
    shop.env["WHOSE"] = "mine"
    env = {"DATABASE_URL": URL, "WORKERS": 2, "WHOSE": "the file's"}
    shop.configure(env=env, agent={"env": ["WHOSE"]}, setup=is_set, gates={"test": is_set})
    shop.add("FEAT-001-a")
    shop.script("FEAT-001-a", implement='echo "$DATABASE_URL" > address.txt; honest')

    shop.run()

    assert shop.git("show", "main:address.txt") == URL
