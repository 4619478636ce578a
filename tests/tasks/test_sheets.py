import pytest

from credax.tasks._records import read_each


@pytest.mark.parametrize(
    "text", ["sep=;\nprompt;answer\nHalf?;0,5\n", 'Prompt,Answer\nHalf?,"0,5"\n']
)
def test_a_sheet_as_excel_or_a_person_heads_it(text, tmp_path):
    (file := tmp_path / "prompts.csv").write_text(text)
    read = read_each(file, lambda row: (row["prompt"], row["answer"]), "prompts")
    assert read == [("Half?", "0,5")]
