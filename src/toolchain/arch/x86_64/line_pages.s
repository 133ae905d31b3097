# Gives line counters pages of their own, over which libfdr maps the log. It must come first in a link.
#
# Linkers lay out such sections in the order in which they meet them, or by name. So each section of counters
# starts a page, and is followed by one that starts the next. The addresses in those keep the compilers' tables
# from being collected as garbage.

	.weak __start___llvm_prf_data, __start___llvm_prf_names
	.hidden __start___llvm_prf_data, __start___llvm_prf_names

	.section __llvm_prf_cnts,"awR",@progbits
	.balign 4096
	.section __llvm_prf_cnts_end,"awR",@progbits
	.balign 4096
	.ascii "fdrlines"
	.quad __start___llvm_prf_data, __start___llvm_prf_names

	.section fdr_gcov_counters,"awR",@progbits
	.balign 4096
	.section fdr_gcov_counters_end,"awR",@progbits
	.balign 4096
	.ascii "fdrlines"
