"""Secrets stay out of all that is stored or shown, and nothing else is changed."""

import base64
import json
import logging
import shlex
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npumatrix.base import redaction
from npumatrix.base.debug_log import DebugLog
from npumatrix.base.redaction import Redactor
from npumatrix.cli import main
from npumatrix.config.project import Project
from npumatrix.envs import variables
from npumatrix.inside.channel import beginning, shorten
from npumatrix.store.events import Call, Collected, Planned, Process, Result, SourceRecord, Unit
from npumatrix.store.recorder import scrubbed

TOKEN = "hf_Zq81xKw0Lm52RtYv93NbCd47"
FORMS = {
    "plain": str,
    "repr": repr,
    "ascii": ascii,
    "repr in a longer string": lambda secret: repr(f"'\"{secret}"),
    "repr of repr": lambda secret: repr(repr(secret)),
    "bytes": lambda secret: repr(secret.encode()),
    "json": json.dumps,
    "json of repr": lambda secret: json.dumps(repr(secret)),
    "url": quote,
    "form": quote_plus,
    "shell": shlex.quote,
}


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    monkeypatch.setattr(redaction, "_learnt", set())


@pytest.mark.parametrize("form", FORMS)
@given(middle=st.text("\\'\"/ +&%é密\t", min_size=1, max_size=4))
def test_a_secret_is_found_however_it_was_escaped(form, middle):
    secret = f"Zq8{middle}xKw"
    hidden = Redactor([{"DB_PASSWORD": secret}]).scrub(f"before {FORMS[form](secret)} after")
    assert "Zq8" not in hidden
    assert "xKw" not in hidden
    assert (hidden[:7], hidden[-6:]) == ("before ", " after")


@pytest.mark.parametrize("user", ["", "a:", "ab:", "abc:"])
def test_and_wherever_it_lies_in_base64(user):
    encoded = base64.b64encode(f"{user}{TOKEN}\n".encode()).decode()
    assert len(Redactor([{"HF_TOKEN": TOKEN}])(encoded)) <= 15


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "Zq81xKw0") for name in ("MYSQL_PWD", "SSHPASS", "PGPASSWORD", "OBS_SK", "API_KEY_2", "db_pass")),
        ("http_proxy", "me:Zq81xKw0@proxy.invalid:8080"),
        ("https_proxy", "http://me:Zq81xKw0%2F@proxy.invalid"),
        ("PIP_EXTRA_INDEX_URL", "https://a.invalid https://Zq81xKw0@b.invalid/simple"),
        ("JAVA_OPTS", "-Xmx1g -Dhttp.proxyPassword=Zq81xKw0"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer Zq81xKw0"),
        ("DEPLOY_KEY", "-----BEGIN-----\nZq81xKw0\n-----END-----"),
    ],
)
def test_the_common_names_and_places_are_known(name, value):
    alone = "Zq81xKw0/" if "%2F" in value else "Zq81xKw0"
    assert "Zq8" not in Redactor([{name: value}])(f"{value}, and {alone} by itself")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PWD", "/home/me/work"),
        ("OLDPWD", "/home/me/work"),
        ("SONAR_PROJECT_KEY", "torch_npu"),
        ("MAX_NEW_TOKENS", "100000"),
        ("TOKEN_FILE", "token.txt"),
        ("SSH_KEY", __file__),
        ("PROXY_AUTH", "disabled"),
        ("REMOTE", "ssh://jenkins@host.invalid"),
    ],
)
def test_what_only_looks_secret_stays(name, value):
    text = f"see {value.removeprefix('ssh://')} there"
    assert Redactor([{name: value}])(text) == text


def test_a_short_secret_is_hidden_only_after_its_name():
    hide = Redactor([{"SSHPASS": "1234"}])
    assert hide("{'SSHPASS': '1234'} SSHPASS=1234 line 1234") == "{'SSHPASS': '***'} SSHPASS=*** line 1234"


@pytest.mark.parametrize("mark", ["...", "[9 chars]"])
def test_what_pytest_and_unittest_leave_of_a_secret_is_hidden(mark):
    text = f"assert '{TOKEN[:12]}{mark}{TOKEN[-9:]}' == 'x'"
    assert Redactor([{"HF_TOKEN": TOKEN}])(text) == f"assert '***{mark}***' == 'x'"


@pytest.mark.parametrize("cut", [beginning, shorten])
def test_a_test_process_hides_before_it_cuts(monkeypatch, cut):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for padding in range(110):
        kept = cut("-" * padding + TOKEN + "-" * (110 - padding), 100)
        assert TOKEN[:2] not in kept
        assert TOKEN[-3:] not in kept


def test_colours_do_not_split_a_secret():
    assert Redactor([{"HF_TOKEN": TOKEN}]).scrub(f"a {TOKEN[:9]}\x1b[31m{TOKEN[9:]} b") == "a *** b"


@pytest.mark.parametrize("word", ["torch_npu", "failed", "device", "float16"])
def test_hiding_changes_no_name(word):
    file, api = f"test_{word}.py", f"{word}.npu_add"
    test = f"{file}::test_a[tcp://me@host?key=first]"
    events = [
        Planned(
            "", [Unit(word, word, file, subjects=(api,))], sources=[SourceRecord(word, word, f"/{word}", "", True)]
        ),
        Collected(word, word, file, [test], 1, marks={test: [api]}),
        Result(
            *(word, word, file, test, "failed"),
            marks=(api,),
            calls={api: Call(returned_on=("device",))},
            process=Process(log=f"logs/{file}.log"),
            dtype="float16",
            earlier=("failed",),
        ),
    ]
    assert scrubbed(events, Redactor([{"DB_PASSWORD": word}])) == events


def test_every_text_of_a_result_is_scrubbed():
    result = Result("one", "main", "a.py", "a.py::test_a", "passed", TOKEN, values={"earlier": TOKEN})
    plan = Planned("", [], sources=[SourceRecord("one", "src", f"https://host.invalid/{TOKEN}/a.git", "", True)])
    assert TOKEN not in repr(scrubbed([result, plan], Redactor([{"HF_TOKEN": TOKEN}])))


def test_the_secrets_of_a_loaded_matrix_stay_out_of_the_debug_log(tmp_path):
    (tmp_path / "m.toml").write_text(
        f'[env.one]\nvars = {{ HF_TOKEN = "{TOKEN}" }}\n[source.s]\ngit = "https://me:Pw81xKw0@host.invalid/a.git"\n'
    )
    Project(tmp_path / "m.toml").load_matrix()
    with DebugLog() as debug_log:
        logging.getLogger("npumatrix.test").debug("%r and Pw81xKw0 were refused", TOKEN)
    assert debug_log.take().endswith("'***' and *** were refused\n")


def test_a_mistake_on_the_command_line_is_quoted_without_its_password(capsys):
    assert main(["run", "--source", "https://me:Pw81xKw0@host.invalid/a.git"]) == 2
    assert "https://***@host.invalid" in capsys.readouterr().err


def test_only_harmless_values_are_recorded():
    given = {"ASCEND_LICENCE": "Zq81xKw0", "ASCEND_LAUNCH_BLOCKING": "1", "HCCL_SOCKET_IFNAME": "eth0"}
    assert variables.to_record(given, has_torch=True) == given | {"ASCEND_LICENCE": "***"}
