"""The README's examples run, and the manual's links lead somewhere."""

import re


def example(root, language):
    return re.search(rf"```{language}\n(.*?)```", (root / "README.md").read_text(), re.DOTALL)[1]


def test_the_c_example_is_the_one_that_the_c_tests_run(root):
    assert example(root, "c") == (root / "examples" / "attention.c").read_text()


def test_the_python_example_runs(root, capsys):
    exec(example(root, "python"), {})
    assert 20 < int(capsys.readouterr().out.split("%")[0]) < 100


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings(root):
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {name}#{anchor}"
