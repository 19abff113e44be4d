"""A real test process prints secrets in the ways that real tests do."""

from support.project import PASSING

LEAKS = """
    import base64, os, unittest, urllib.parse

    TOKEN, PASSWORD = os.environ["HF_TOKEN"], os.environ["DB_PASSWORD"]

    def test_shortened_by_pytest():
        assert {"padding": 1, "token": TOKEN} is None

    def test_encoded_and_shortened_by_unittest():
        case = unittest.TestCase()
        print(base64.b64encode(f"me:{TOKEN}".encode()), urllib.parse.quote(PASSWORD), [PASSWORD])
        case.assertEqual([TOKEN * 3], [TOKEN * 3, 1])

    def test_cut_by_us():
        raise RuntimeError("x" * 478 + TOKEN)
"""


def test_no_part_of_a_secret_is_stored_and_no_id_is_changed(project):
    project.suite({"test_leaks.py": LEAKS, "test_postgres.py": PASSING}, vars={"DB_PASSWORD": "Pw81xK\\w0/é"})
    run = project.run(expect=1, HF_TOKEN="hf_Zq81xKw0Lm52RtYv93NbCd47Gh16Js", MYSQL_PWD="postgres")
    stored = run.output + run.stored_text
    assert [part for part in ("hf_Zq8", "Gh16Js", "Pw81xK", "WnE4MXhL") if part in stored] == []
    assert run.tests["test_ok"]["id"] == "test_postgres.py::test_ok"
    assert (run.folder / "logs/one/main/test_postgres.py.log").exists()
