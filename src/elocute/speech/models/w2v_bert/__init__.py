"""w2v-BERT 2.0 (Seamless Communication et al., 2023): a Conformer pretrained on 143 languages."""
