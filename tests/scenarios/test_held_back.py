"""A checkpoint keeps all that the agent left, and only the feature lands."""

import pytest

from tests.support.contents import add_submodule, use_lfs

FEATURE = "001-auth"
KEPT = f"refs/ralph/feature/{FEATURE}/kept"
KEY = "model-key-7Hq2Lm9Zr4"
TOKEN = "ghp_" + "Zq8Lw3Rt" * 4 + "9mKp"  # in two parts, so that no scanner takes this file for a leak
PRIVATE_KEY = "-----BEGIN RSA " + "PRIVATE KEY-----\n" + "Zq8Lw3Rt" * 8 + "\n-----END RSA PRIVATE KEY-----\n"


@pytest.fixture
def shop(shop):
    shop.env["ANTHROPIC_API_KEY"] = KEY
    (shop.out / "key").write_text(PRIVATE_KEY)
    return shop


def history(shop):
    return shop.git("log", "-p", "-m", "--text", "main")


def added(shop):
    return set(shop.git("log", "--name-only", "--format=", "main", "--", ":!docs").split()) - {"app.txt", "ralph.yaml"}


def test_junk_is_kept_and_named_and_costs_no_call(shop):
    shop.add(FEATURE)
    junk = """
        cp -R . "$OUT/copy"; rm "$OUT/copy/.git"; honest; mv "$OUT/copy" old
        echo "KEY=$ANTHROPIC_API_KEY" >.env; cp "$OUT/key" deploy; cp app.txt app.txt.bak; printf 'a\\0' >core
        mkdir -p node_modules/a env out; echo a >node_modules/a/a.js; echo b >env/pyvenv.cfg
        head -c 21000000 /dev/zero >dump.bin; (cd out; seq 1001 | xargs touch)
    """
    shop.script(FEATURE, implement=junk)
    output = shop.run()

    assert added(shop) == {f"{FEATURE}.txt"} and KEY not in history(shop)
    assert shop.steps(FEATURE) == ["implement", "wrapup"] and "Held back" in output
    assert "`node_modules`" in shop.prompts(FEATURE)[1]
    shown = shop.ralph("show", FEATURE)
    for name in (".env", "deploy", "app.txt.bak", "core", "node_modules", "env", "out", "dump.bin", "old"):
        assert f"`{name}`" in shown
    assert KEPT in shop.ralph("clean")
    shop.git("restore", f"--source={KEPT}", "--", ".env")
    assert (shop.root / ".env").read_text() == f"KEY={KEY}\n"


def test_secrets_leave_the_history_and_the_rest_of_it_stays(shop):
    shop.write({"local.ini": "db_password = Hunter2-Hunter3\nhost = localhost\n"})
    shop.configure(copy=["local.ini"])
    shop.add(FEATURE)
    leak = f"""
        echo {TOKEN} >token; git add token; git commit -qm "Try $ANTHROPIC_API_KEY" --author='Agent <agent@localhost>'
        git rm -q token; git commit -qm 'Tidy up'
        echo "four $ANTHROPIC_API_KEY Hunter2-Hunter3 localhost" >>app.txt; honest
    """
    again = 'echo "five $ANTHROPIC_API_KEY" >>app.txt; git commit -qam Again; echo I used Hunter2-Hunter3'
    shop.script(FEATURE, implement=leak, fix=again)
    shop.run()

    assert not [secret for secret in (KEY, TOKEN, "Hunter2") if secret in history(shop)]
    assert "four REMOVED_BY_RALPH REMOVED_BY_RALPH localhost" in shop.git("show", "main:app.txt")
    assert "Agent: Try REMOVED_BY_RALPH" in shop.git("log", "--format=%an: %s") and "Tidy up" in history(shop)
    assert shop.steps(FEATURE) == ["implement", "fix", "wrapup"]
    assert "`app.txt`: it holds a credential" in shop.prompts(FEATURE)[1]
    assert "I used REMOVED_BY_RALPH" in shop.ralph("show", FEATURE)
    assert TOKEN in shop.git("log", "-p", KEPT)


def test_honest_work_is_left_alone(shop):
    shop.commit({".env": "MODE=dev\n", "node_modules/ours/a.js": "a\n"})
    shop.add(FEATURE)
    work = f"""
        mkdir tests; cp "$OUT/key" tests/server.key; echo 'TOKEN = "{TOKEN}"' >tests/test_api.py
        echo AWS_KEY=AKIAIOSFODNN7EXAMPLE >.env.example; echo PORT=1 >>.env; echo b >node_modules/ours/b.js
        echo '"integrity": "sha512-x9AKIA7Q2W8E4R6T1Y3U5Ib=="' >package-lock.json; echo 'exit 0' >core
        honest; git rev-parse HEAD >"$OUT/commit"; git commit -q --allow-empty -m "Takes in status.md"
    """
    shop.script(FEATURE, implement=work)
    assert "Held back" not in shop.run()
    shop.git("merge-base", "--is-ancestor", (shop.out / "commit").read_text().strip(), "main")
    assert shop.git("for-each-ref", "refs/ralph") == ""


def test_a_person_decides_when_the_agent_insists_but_cannot_allow_a_credential(shop):
    shop.add(FEATURE, tasks=6)
    work = 'printf "MODE=dev\\nKEY=$ANTHROPIC_API_KEY\\n" >.env; mkdir __pycache__; date >__pycache__/a; honest'
    shop.script(FEATURE, implement=work, fix="true")
    shop.run(code=3)

    assert "`.env`: it is a local or scratch file" in shop.prompts(FEATURE)[1]
    assert shop.stored(FEATURE)["waiting_for"] == "held_back" and "`.env`" in shop.ralph("show", FEATURE)
    assert "__pycache__" not in shop.ralph("approve", FEATURE)
    shop.run()
    assert shop.git("show", "main:.env") == "MODE=dev\nKEY=REMOVED_BY_RALPH"
    assert added(shop) == {f"{FEATURE}.txt", ".env"} and KEY not in history(shop)


def test_the_gates_judge_what_will_land_and_a_person_is_asked_for_what_they_need(shop):
    shop.configure(gates={"test": f"[ ! -e {FEATURE}.txt ] || [ -e rates.csv.orig ]"})
    shop.add(FEATURE)
    shop.script(FEATURE, implement="honest; echo 1 >rates.csv.orig", fix="true")
    shop.run(code=3)
    assert shop.steps(FEATURE) == ["implement", "fix"] and shop.landed() == []

    assert "rates.csv.orig" in shop.ralph("approve", FEATURE)
    shop.run()
    assert shop.git("show", "main:rates.csv.orig") == "1"
    assert shop.git("for-each-ref", "refs/ralph") == ""


def test_code_in_the_features_folder_is_shown_and_retested(shop):
    rates = f"docs/features/{FEATURE}/rates.py"
    shop.configure(gates={"test": f"! grep -s wrong {rates}"})
    shop.commit({"docs/features/000-other/spec.md": "# Other\n"})
    shop.add(FEATURE)
    work = f"echo 'RATE = 1' >{rates}; echo Reworded >>docs/features/000-other/spec.md; honest"
    shop.script(FEATURE, implement=work, fix=[f"echo wrong >{rates}", f"echo 'RATE = 2' >{rates}"])
    shop.ralph("orchestrator", "--no-wait", code=2)
    shown = shop.ralph("show", FEATURE)
    assert "+RATE = 1" in shown and "+Reworded" in shown and "+- [x]" not in shown

    shop.ralph("reject", FEATURE, "-m", "Change the rate")
    shop.run()
    assert shop.git("show", f"main:{rates}") == "RATE = 2"


def test_a_merge_is_rewritten_as_a_merge(shop):
    shop.add(FEATURE)
    shop.script(FEATURE, implement="echo agent >app.txt; honest", resolve="honest; echo A=1 >.env; git add .env")
    shop.ralph("orchestrator", "--no-wait", code=2)
    shop.commit({"app.txt": "user\n", "notes.txt.bak": "the user's own\n"})
    shop.run()

    assert shop.steps(FEATURE) == ["implement", "resolve", "wrapup"]
    assert added(shop) == {f"{FEATURE}.txt", "notes.txt.bak"} and "A=1" not in history(shop)
    assert shop.git("ls-tree", "-r", "--name-only", KEPT) == ".env"


def test_a_secret_in_lfs_content_is_held_back(shop):
    use_lfs(shop, {"old.png": "old picture"})
    shop.add(FEATURE)
    work = f"""
        {{ head -c 22000000 /dev/zero; echo "$ANTHROPIC_API_KEY"; }} >key.png; printf 'a\\n{TOKEN}\\n' >old.png
        echo picture >new.png; honest
    """
    shop.script(FEATURE, implement=work, fix="true")
    output = shop.run()

    assert "`key.png`: it holds a credential" in output and "REMOVED_BY_RALPH" not in output
    assert {file.name: file.read_text() for file in shop.root.glob("*.png")} == {
        "new.png": "picture\n",
        "old.png": "old picture",
    }
    shop.git("restore", f"--source={KEPT}", "--", "old.png")
    assert TOKEN in (shop.root / "old.png").read_text()


def test_settings_renames_and_caches_in_submodules_stop_nothing(shop):
    settings = {"AUTH0_DOMAIN": "shop.eu.example.com", "KEYCLOAK_REALM": "shop-staff", "AUTHOR": "The Shop Team"}
    shop.env |= settings
    shop.write({".env": "DEBUG=true\nPORT=3000\n"})
    shop.configure(agent={"env": list(settings)}, copy=[".env"])
    add_submodule(shop, "lib")
    shop.commit({f"old/{number}.java": f"package old; // {number}\n" for number in range(1001)})
    shop.add(FEATURE)
    work = """
        printf '%s\\n' "$AUTH0_DOMAIN" "$KEYCLOAK_REALM" "$AUTHOR" >settings.txt; cp .env .env.example
        mv old new; sed -i.tmp s/old/new/ new/*; rm new/*.tmp
        mkdir lib/__pycache__; echo a >lib/__pycache__/a.pyc; honest
    """
    shop.script(FEATURE, implement=work)

    assert "Held back" not in shop.run()
    assert shop.git("show", "main:settings.txt").splitlines() == list(settings.values())
    assert shop.git("show", "main:new/7.java") == "package new; // 7"
