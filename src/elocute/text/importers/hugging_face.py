from elocute.text.bert.importer import BertFileImporter, BertFolderImporter  # noqa: F401
