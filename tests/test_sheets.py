import io

from python_calamine import CalamineWorkbook

from sketchlake.sheets import workbook


def test_a_workbook_keeps_texts_and_long_integers_as_they_are():
    content = workbook([[["name", "id", "users"]], [["=1+1", 120210000000000001, 3]]])
    rows = (
        CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0, load_merged_cells=False).to_python()
    )
    assert rows == [["name", "id", "users"], ["=1+1", "120210000000000001", 3]]
