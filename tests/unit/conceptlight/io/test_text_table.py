import unicodedata

from conceptlight.io.text_table import text_table


def test_cells_stay_text():
    rows = [["007", "1e3"], ["1.50", "0x10"], ["1,000", "nan"], ["True", "-0"]]
    assert [line.split() for line in text_table(rows).splitlines()] == rows


def test_a_cell_cannot_control_the_terminal_or_the_table():
    rows = [["\x1b[2Jx\ny", "1"], ["\x01", "2"]]  # The second is tabulate's sign for a rule.
    assert [line.split() for line in text_table(rows).splitlines()] == [[r"\x1b[2Jx\ny", "1"], [r"\x01", "2"]]


def test_wide_letters_and_accents_align():
    def width(line):
        return sum(1 + (unicodedata.east_asian_width(each) == "W") - bool(unicodedata.combining(each)) for each in line)

    lines = text_table([["小鳥", "1"], ["cafe\N{COMBINING ACUTE ACCENT}", "22"], ["  a", "三"]]).splitlines()
    assert [width(line) for line in lines] == [7, 7, 7]
    assert lines[2].startswith("  a")
